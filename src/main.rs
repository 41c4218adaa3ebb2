fn main() -> std::process::ExitCode {
    kuberule::cli::main(std::env::args_os())
}
