use std::io::{self, IsTerminal, Write};

use crate::{
    config::Loaded,
    error::{Error, Result},
    project::{Definition, TrustStore},
    ui::{self, BOLD, DIM, PLAIN, print},
};

pub(super) fn run(loaded: &Loaded, yes: bool) -> Result {
    let other_trouble =
        loaded.warnings.iter().filter(|warning| !warning.ends_with("`turnstep trust`"));
    other_trouble.for_each(ui::warn);
    let waiting: Vec<_> =
        loaded.definitions.iter().filter(|definition| !definition.is_trusted).collect();
    if waiting.is_empty() {
        return Ok(print(PLAIN, "There is nothing to trust here.")?);
    }
    waiting.iter().try_for_each(|definition| show(definition))?;
    if !yes && !agrees()? {
        return Err(
            Error::failed("nothing was trusted").hint("the project's definitions stay left out")
        );
    }
    // What is stored is what was shown, even if a file changed while the user read.
    TrustStore::new(&loaded.dirs).add(&waiting)?;
    Ok(print(PLAIN, "Trusted, until any of this changes.")?)
}

fn show(definition: &Definition) -> Result {
    let effect = match definition.key.split('.').next().unwrap_or_default() {
        "mcp_servers" if definition.value.get("url").is_some() => {
            "connect to this server and send it the model's calls"
        }
        "mcp_servers" | "environments" => "run this program outside the sandbox",
        "model_provider" | "model_providers" => "choose where your prompts, files and key are sent",
        _ => "change what the agent may read or do",
    };
    print(BOLD, format!("{} in {}", definition.key.escape_debug(), definition.origin))?;
    print(PLAIN, format!("  It would {effect}:"))?;
    match definition.value.as_object() {
        Some(fields) => fields.iter().try_for_each(|(key, value)| {
            print(PLAIN, format!("    {} = {value}", key.escape_debug()))
        })?,
        None => print(PLAIN, format!("    {}", definition.value))?,
    }
    let mut files = definition.files.iter().filter(|file| file.digest.is_some());
    Ok(files
        .try_for_each(|file| print(DIM, format!("  with {} as it is now", file.path.display())))?)
}

fn agrees() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage("there is no terminal to ask in")
            .hint("to trust all of the above, add --yes"));
    }
    write!(io::stderr(), "Trust all of the above? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
