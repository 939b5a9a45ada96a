//! Shows a Step: each part, where it came from and roughly what it costs.

use serde_json::json;
use turnstep::{Capabilities, Decision, Step, ToolSpec, capture::Section};
use turnstep_config::{Agent, Config, LeftOut, as_coding_agent};

use crate::{
    agent,
    args::{Format, GlobalFlags},
    error::Result,
    ui::{self, ACCENT, BOLD, DIM, PLAIN, Signals, WARN, brief, print},
};

pub(super) async fn run(global: &GlobalFlags, prompt: Option<&str>, format: Format) -> Result {
    let (config, mut signals) = (agent::config(global)?, Signals::listen()?);
    let agent = Agent::start(config).await?.on_notice(|notice| ui::warn(notice));
    let showing = async {
        // The model is told whether anybody can be asked.
        let approver = if ui::has_a_user() { Decision::Refuse } else { Decision::NobodyToAsk };
        let session = as_coding_agent(agent.preview_session()?).approver(approver).build().await?;
        let (step, notices) = (session.preview(prompt).await, agent.take_warnings());
        let config = &agent.config_now();
        ui::mask_from_now_on(&config.secrets());
        notices.iter().for_each(ui::warn);
        let step = step?;
        if format.json { show_json(&step, config, notices) } else { show(&step, config) }
    };
    let outcome = signals.unless_interrupted(showing).await.flatten();
    agent.shutdown().await;
    outcome
}

pub(super) fn show(step: &Step, config: &Config) -> Result {
    let (world, tools) = costs(step);
    let (model, window) = (step.turn().model(), step.turn().capabilities().context_window);
    print(BOLD, format!("Model {model}, with a window of {window} tokens"))?;

    print(BOLD, format!("\nWorld, about {world} tokens"))?;
    for section in step.world().sections().iter() {
        let title = format!("{} {}", section.kind, section.name);
        print(ACCENT, format!("  {} ({} tokens)", title.trim_end(), section_cost(section)))?;
        section.text.lines().try_for_each(|line| print(PLAIN, format!("    {line}").trim_end()))?;
    }
    for environment in step.environments() {
        for root in environment.capability_roots() {
            print(DIM, format!("  searched for skills and plugins: {}", root.display()))?;
        }
        for plugin in environment.plugins() {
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
    let missing = missing(step, config);
    if !missing.is_empty() {
        print(BOLD, "\nNot on offer, and why")?;
    }
    Ok(missing.iter().try_for_each(|line| print(WARN, format!("  {line}")))?)
}

/// The answers to "why can't the model see my tool?".
fn missing(step: &Step, config: &Config) -> Vec<String> {
    let mut lines = step.not_on_offer();
    if config.names_builtin_tools() {
        lines.push("built-in tools: all but those in builtin_tools".to_owned());
    }
    lines.extend(config.servers().1.into_iter().map(|(name, why)| match why {
        LeftOut::Untrusted => format!("MCP server `{name}`: not trusted"),
        LeftOut::Broken(error) => format!("MCP server `{name}`: {error}"),
        LeftOut::Disabled => format!("MCP server `{name}`: enabled = false"),
    }));
    lines
}

fn show_json(step: &Step, config: &Config, mut warnings: Vec<String>) -> Result {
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
    json["not_on_offer"] = missing(step, config).into();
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
