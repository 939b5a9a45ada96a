use std::io::{self, IsTerminal, Write};

use turnstep_config::{Config, Definition, Review};

use crate::{
    error::{Error, Result},
    ui::{self, BOLD, DIM, PLAIN, print},
};

pub(super) fn run(config: &Config, yes: bool) -> Result {
    let other_trouble =
        config.warnings().into_iter().filter(|warning| !warning.ends_with("`turnstep trust`"));
    other_trouble.for_each(ui::warn);
    let review = Review::of(config);
    if review.definitions.is_empty() && review.programs.is_empty() {
        return Ok(print(PLAIN, "There is nothing to trust here.")?);
    }
    for definition in &review.definitions {
        show(definition)?;
        let mut files = review.files(&definition.key);
        files.try_for_each(|file| print(DIM, format!("  with {file} as it is now")))?;
    }
    for (key, file) in &review.programs {
        print(BOLD, key.escape_debug().to_string())?;
        print(PLAIN, "  It would run this project's code outside the sandbox, as that is now.")?;
        print(DIM, format!("  {} has changed, and other files may have too", file.display()))?;
    }
    if !yes && !agrees()? {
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
        Some(fields) => fields.iter().try_for_each(|(key, value)| {
            print(PLAIN, format!("    {} = {value}", key.escape_debug()))
        })?,
        None => print(PLAIN, format!("    {}", definition.value))?,
    }
    Ok(())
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
