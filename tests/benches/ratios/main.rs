//! Each row times two cases in turn within this one run, and gives their ratio.
#![allow(clippy::print_stdout, clippy::unwrap_used)]

mod binding;
mod capture;
mod commands;
mod results;
mod resume;
mod screenshots;
mod scripts;
mod sessions;
mod support;

use std::path::Path;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with("--")).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["child", "launch", folder] => capture::launch_once(folder),
        ["child", "resume", file] => resume::once(file),
        ["child", "screenshots", file] => screenshots::once(file),
        ["child", "commands", folder] => commands::once(folder),
        ["child", "results", bytes] => results::once(bytes.parse().unwrap()),
        ["results"] => results::by_size(),
        ["scripts"] => scripts::by_calls(),
        ["files"] => {
            capture::by_files();
            commands::by_files();
        }
        ["screenshots"] => screenshots::stored_and_resumed(),
        ["child", "sessions", count, folder, ref journals @ ..] => {
            sessions::once(count.parse().unwrap(), folder, journals.first().map(Path::new))
        }
        _ => {
            println!("{:58} {:>12} {:>12} {:>7}", "", "small", "large", "ratio");
            capture::by_tools();
            capture::by_files();
            commands::by_files();
            results::by_size();
            scripts::by_calls();
            binding::under_swaps();
            resume::by_steps();
            screenshots::stored_and_resumed();
            sessions::by_count();
        }
    }
}
