//! `turnstep trust`: shows what the project's config would be allowed to do, and asks the user.

use std::io::{self, IsTerminal, Write};

use turnstep_config::{Config, Definition, Review};

use crate::{
    error::{Error, Result},
    ui::{self, BOLD, DIM, PLAIN, print},
};

pub(super) fn run(config: &Config, yes: bool) -> Result {
    for warning in config.warnings() {
        // A warning that only suggests this command would be noise here.
        if !warning.ends_with("`turnstep trust`") {
            ui::warn(warning);
        }
    }
    let review = Review::of(config);
    if review.definitions.is_empty() && review.programs.is_empty() {
        return Ok(print(PLAIN, "There is nothing to trust here.")?);
    }
    for definition in &review.definitions {
        show(definition)?;
        for file in review.files(&definition.key) {
            print(DIM, format!("  with {file} as it is now"))?;
        }
    }
    for (key, file) in &review.programs {
        print(BOLD, key.escape_debug().to_string())?;
        print(PLAIN, "  It would run this project's code outside the sandbox, as that is now.")?;
        print(DIM, format!("  {} has changed, and other files may have too", file.display()))?;
    }
    if !yes && !confirm()? {
        return Err(
            Error::failed("nothing was trusted").hint("the project's definitions stay left out")
        );
    }
    review.accept()?;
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
        Some(fields) => {
            for (key, value) in fields {
                print(PLAIN, format!("    {} = {value}", key.escape_debug()))?;
            }
        }
        None => print(PLAIN, format!("    {}", definition.value))?,
    }
    Ok(())
}

/// Asks the user, and returns whether the answer was yes.
fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage("there is no terminal to ask in")
            .hint("to trust all of the above, add --yes"));
    }
    write!(io::stderr(), "Trust all of the above? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
