//! Which files a program in each language could load.

use std::{fs::File, io::Read, path::Path};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Language {
    /// The programs that run it, without a version.
    interpreters: &'static str,
    /// Endings, and whole names.
    files: &'static str,
    /// The programs that build and run a project, each with the file that makes one.
    runners: &'static str,
}

pub(super) static PYTHON: &Language = &ALL[0];
pub(super) static JAVASCRIPT: &Language = &ALL[1];

pub(super) static ALL: [Language; 10] = [
    Language {
        interpreters: "python pypy",
        files: ".py .pyc .pth .so .egg-link pyvenv.cfg pyproject.toml uv.toml uv.lock setup.cfg Pipfile",
        runners: "uv=pyproject.toml poetry=pyproject.toml pdm=pyproject.toml hatch=pyproject.toml \
                  pipenv=Pipfile",
    },
    Language {
        interpreters: "node bun deno tsx ts-node",
        files: ".js .mjs .cjs .jsx .ts .mts .cts .tsx .node .wasm package.json tsconfig.json .npmrc \
                .yarnrc.yml deno.json bunfig.toml",
        runners: "npm=package.json pnpm=package.json yarn=package.json bun=package.json deno=deno.json",
    },
    Language {
        interpreters: "",
        files: ".rs Cargo.toml Cargo.lock config.toml rust-toolchain.toml",
        runners: "cargo=Cargo.toml",
    },
    Language { interpreters: "", files: ".go go.mod go.work", runners: "go=go.mod" },
    Language { interpreters: "ruby", files: ".rb .gemspec .so Gemfile", runners: "bundle=Gemfile" },
    Language { interpreters: "php", files: ".php .phar", runners: "composer=composer.json" },
    Language { interpreters: "perl", files: ".pl .pm", runners: "" },
    Language {
        interpreters: "java",
        files: ".jar .class .java .kt .kts .gradle pom.xml",
        runners: "mvn=pom.xml gradle=settings.gradle gradle=settings.gradle.kts",
    },
    Language { interpreters: "dotnet", files: ".cs .csproj .props .targets .dll", runners: "" },
    // These can start a program in any of the above.
    Language {
        interpreters: "",
        files: ".sh .bash .zsh .mk Makefile justfile Dockerfile compose.yaml docker-compose.yml",
        runners: "make=Makefile just=justfile compose=compose.yaml compose=docker-compose.yml",
    },
];

impl Language {
    pub(super) fn is_run_by(&self, program: &str) -> bool {
        let name = program.rsplit('/').next().unwrap_or(program);
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        self.interpreters.split_whitespace().any(|interpreter| interpreter == name)
    }

    pub(super) fn loads(&self, name: &str) -> bool {
        let mut files = self.files.split_whitespace();
        files.any(|file| if file.starts_with('.') { name.ends_with(file) } else { name == file })
    }
}

/// The files that make a project for `program`, if that is a runner.
pub(super) fn manifests(program: &str) -> impl Iterator<Item = &'static str> {
    let name = program.rsplit('/').next().unwrap_or(program);
    let runners = ALL.iter().flat_map(|language| language.runners.split_whitespace());
    runners.filter_map(move |runner| runner.strip_prefix(name)?.strip_prefix('='))
}

/// The languages whose files could be loaded by running this one. Data and binaries load none.
pub(super) fn reached_from(path: &Path) -> Vec<&'static Language> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let shebang = start.lines().next().and_then(|line| line.strip_prefix("#!"));
    let words = || shebang.unwrap_or_default().split_whitespace().chain([&*name]);

    let [specific @ .., general] = &ALL;
    match specific.iter().find(|it| it.loads(&name) || words().any(|word| it.is_run_by(word))) {
        Some(language) => vec![language],
        None if shebang.is_some() || general.loads(&name) => ALL.iter().collect(),
        None => Vec::new(),
    }
}
