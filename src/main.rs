fn main() -> std::process::ExitCode {
    kuberule::cli::main()
}
