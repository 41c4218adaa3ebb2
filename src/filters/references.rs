//! Image references and network addresses, taken apart and put together.

use minijinja::Value;

use super::Registry;
use super::input::{Result, child, expected, invalid, is_absent, is_map, text};

pub(super) fn register(add: &mut Registry) {
    add.parser("image", image);
    add.filter("toimage", toimage);
    add.parser("split_hostport", split_hostport);
    add.filter("join_hostport", join_hostport);
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn image(value: &Value) -> Result {
    let reference = text(value)?;
    let (name, digest) = split_off(&reference, '@');
    // As in container runtimes, the first part is a host only if it could not be a path.
    let is_host =
        |part: &str| part == "localhost" || part.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    let (registry, rest) = match name.split_once('/') {
        Some((host, rest)) if is_host(host) => (Some(host), rest),
        _ => (None, name),
    };
    let (repository, tag) = split_off(rest, ':');
    let parts = [
        ("registry", registry, ".-:[]"),
        ("repository", Some(repository), "._-/"),
        ("tag", tag, "._-"),
        ("digest", digest, "._-+:="),
    ];
    let is_valid = |part: &str, punctuation: &str| {
        part.split('/').all(|piece| !piece.is_empty())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    if !parts.iter().all(|(_, part, punctuation)| part.is_none_or(|part| is_valid(part, punctuation))) {
        return Err(invalid("expected an image reference: [registry/]repository[:tag][@digest]"));
    }
    Ok(Value::from_pairs(parts.into_iter().filter_map(|(key, part, _)| Some((key, part?)))))
}

fn toimage(parts: &Value) -> Result<String> {
    if !is_map(parts) {
        return Err(expected("a map", parts));
    }
    let part = |key: &str, before: &str, after: &str| match child(parts, key) {
        part if is_absent(&part) || part.as_str() == Some("") => Ok(String::new()),
        part => text(&part).map(|part| format!("{before}{part}{after}")),
    };
    let repository = part("repository", "", "")?;
    if repository.is_empty() {
        return Err(invalid("expected a map with a repository"));
    }
    Ok([part("registry", "", "/")?, repository, part("tag", ":", "")?, part("digest", "@", "")?].concat())
}

fn port_number(text: &str) -> Result<u16> {
    text.parse().map_err(|_| invalid("expected a port from 0 to 65535"))
}

fn split_hostport(value: &Value) -> Result {
    let address = text(value)?;
    let parts = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => address.rsplit_once(':').filter(|(host, _)| !host.contains(':')),
    };
    let (host, port) = parts.ok_or_else(|| invalid("expected host:port or [IPv6 address]:port"))?;
    Ok(Value::from_pairs([("host", Value::from(host)), ("port", port_number(port)?.into())]))
}

fn join_hostport(host: &Value, port: &Value) -> Result<String> {
    let (host, port) = (text(host)?, port_number(&text(port)?)?);
    Ok(if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}
