//! Shows a Step: each part, where it came from and roughly what it costs.

use serde_json::json;
use turnstep::{Capabilities, Step, ToolSpec, capture::Section};

use crate::{
    agent::Agent,
    args::{Format, GlobalFlags},
    config::{Loaded, Loader},
    error::{Error, Result},
    project::Definition,
    ui::{self, ACCENT, BOLD, DIM, PLAIN, Signals, WARN, brief, print},
};

pub(super) async fn run(global: &GlobalFlags, prompt: Option<&str>, format: Format) -> Result {
    let loader = Loader::open(global)?;
    let loaded = loader.load();
    let (model, mut signals) = (loaded.stand_in()?, Signals::listen()?);
    let agent = Agent::start(loader, loaded).await?;
    let showing = async {
        let step = agent.session(model).build().await?.preview(prompt).await;
        let notices = agent.notices.take_unseen();
        notices.iter().for_each(ui::warn);
        let (step, loaded) = (step?, &agent.config_now());
        if format.json { show_json(&step, loaded, notices) } else { show(&step, loaded) }
    };
    let outcome = tokio::select! {
        outcome = showing => outcome,
        () = signals.next() => Err(Error::interrupted()),
    };
    agent.shutdown().await;
    outcome
}

pub(super) fn show(step: &Step, loaded: &Loaded) -> Result {
    let (world, tools) = costs(step);
    let (model, window) = (step.turn().model(), step.turn().capabilities().context_window);
    print(BOLD, format!("Model {model}, with a window of {window} tokens"))?;

    print(BOLD, format!("\nWorld, about {world} tokens"))?;
    for section in step.world().sections().iter() {
        let title = format!("{} {}", section.kind, section.name);
        print(ACCENT, format!("  {} ({} tokens)", title.trim_end(), section_cost(section)))?;
        section.text.lines().try_for_each(|line| print(PLAIN, format!("    {line}").trim_end()))?;
    }
    for place in step.environments() {
        for root in place.capability_roots() {
            print(DIM, format!("  searched for skills and plugins: {}", root.display()))?;
        }
        for plugin in place.plugins() {
            print(DIM, format!("  plugin {}: {}", plugin.name, plugin.folder.display()))?;
        }
    }

    print(BOLD, format!("\nTools, about {tools} tokens"))?;
    for tool in step.tools().iter() {
        let why = if step.recommendations().iter().any(|it| **it == *tool.name) {
            ", recommended"
        } else {
            ""
        };
        print(
            ACCENT,
            format!("  {} ({} tokens, {}{why})", tool.name, tool_cost(tool), origin(tool)),
        )?;
        print(PLAIN, format!("    {}", brief(&tool.description, 94)).trim_end())?;
    }
    let missing = missing(step, loaded);
    if !missing.is_empty() {
        print(BOLD, "\nNot on offer, and why")?;
    }
    Ok(missing.iter().try_for_each(|line| print(WARN, format!("  {line}")))?)
}

/// The answers to "why can't the model see my tool?".
fn missing(step: &Step, loaded: &Loaded) -> Vec<String> {
    let Loaded { config, definitions, .. } = loaded;
    let mut lines = step.not_on_offer();
    if config.builtin_tools.is_some() {
        lines.push("built-in tools: all but those in builtin_tools".to_owned());
    }
    let untrusted = definitions.iter().filter_map(Definition::untrusted_server);
    lines.extend(untrusted.map(|name| format!("MCP server `{name}`: not trusted")));
    let (_, problems) = loaded.servers();
    lines.extend(problems.iter().map(|it| format!("MCP server `{}`: {}", it.name, it.error)));
    let disabled = loaded.disabled_servers();
    lines.extend(disabled.map(|name| format!("MCP server `{name}`: enabled = false")));
    lines
}

fn show_json(step: &Step, loaded: &Loaded, mut warnings: Vec<String>) -> Result {
    let (mut json, (world, tools)) = (json!(step), costs(step));
    for (place, section) in step.world().sections().iter().enumerate() {
        json["world"][place]["tokens"] = section_cost(section).into();
    }
    for (place, tool) in step.tools().iter().enumerate() {
        json["tools"][place]["tokens"] = tool_cost(tool).into();
        json["tools"][place]["origin"] = origin(tool).into();
    }
    warnings.extend_from_slice(step.warnings());
    (json["tokens"], json["warnings"]) = ((world + tools).into(), warnings.into());
    json["not_on_offer"] = missing(step, loaded).into();
    Ok(ui::print_json(&json)?)
}

fn origin(tool: &ToolSpec) -> String {
    match tool.name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        Some((server, _)) => format!("server {server}"),
        None => "built in".to_owned(),
    }
}

fn costs(step: &Step) -> (usize, usize) {
    (
        step.world().sections().iter().map(section_cost).sum(),
        step.tools().iter().map(tool_cost).sum(),
    )
}

fn section_cost(section: &Section) -> usize {
    section.to_string().len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}

fn tool_cost(tool: &ToolSpec) -> usize {
    json!(tool).to_string().len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}
