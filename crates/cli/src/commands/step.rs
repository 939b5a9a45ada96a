//! `turnstep step` and `/step`: shows each part of a Step, its origin and its estimated tokens.

use serde_json::json;
use turnstep::{Capabilities, Decision, Step, ToolSpec, capture::Section};
use turnstep_config::{Agent, Config, LeftOut, as_coding_agent};

use crate::{
    args::{Format, GlobalFlags},
    config,
    error::Result,
    ui::{self, ACCENT, BOLD, DIM, PLAIN, Signals, WARN, one_line, print},
};

const MAX_DESCRIPTION_CHARS: usize = 94;

pub(super) async fn run(global: &GlobalFlags, prompt: Option<&str>, format: Format) -> Result {
    let config = config::load(global)?;
    let mut signals = Signals::listen()?;
    let agent = Agent::start(config).await?.on_notice(|notice| ui::warn(notice));
    let showing = async {
        // No call runs, but the Step says whether the user can be asked, so the approver must match.
        let approver = if ui::is_interactive() { Decision::Refuse } else { Decision::NobodyToAsk };
        let session = as_coding_agent(agent.preview_session()?).approver(approver).build().await?;
        let step = session.preview(prompt).await;
        let warnings = agent.take_warnings();
        let config = &agent.config_now();
        ui::mask_secrets(&config.secrets());
        warnings.iter().for_each(ui::warn);
        let step = step?;
        if format.json { show_json(&step, config, warnings) } else { show(&step, config) }
    };
    let outcome = signals.unless_interrupted(showing).await.flatten();
    agent.shutdown().await;
    outcome
}

pub(super) fn show(step: &Step, config: &Config) -> Result {
    let (model, window) = (step.turn().model(), step.turn().capabilities().context_window);
    print(BOLD, format!("Model {model}, with a window of {window} tokens"))?;
    show_world(step)?;
    show_tools(step)?;

    let reasons = missing_tools(step, config);
    if !reasons.is_empty() {
        print(BOLD, "\nNot on offer, and why")?;
    }
    for reason in reasons {
        print(WARN, format!("  {reason}"))?;
    }
    Ok(())
}

fn show_world(step: &Step) -> Result {
    print(BOLD, format!("\nWorld, about {} tokens", world_tokens(step)))?;
    for section in step.world().sections().iter() {
        let title = format!("{} {}", section.kind, section.name);
        print(ACCENT, format!("  {} ({} tokens)", title.trim_end(), section_tokens(section)))?;
        for line in section.text.lines() {
            print(PLAIN, format!("    {line}").trim_end())?;
        }
    }
    for environment in step.environments() {
        for root in environment.capability_roots() {
            print(DIM, format!("  searched for skills and plugins: {}", root.display()))?;
        }
        for plugin in environment.plugins() {
            print(DIM, format!("  plugin {}: {}", plugin.name, plugin.folder.display()))?;
        }
    }
    Ok(())
}

fn show_tools(step: &Step) -> Result {
    print(BOLD, format!("\nTools, about {} tokens", all_tool_tokens(step)))?;
    for tool in step.tools().iter() {
        let is_recommended = step.recommendations().iter().any(|name| **name == *tool.name);
        let note = if is_recommended { ", recommended" } else { "" };
        let details = format!("{} tokens, {}{note}", tool_tokens(tool), origin(tool));
        print(ACCENT, format!("  {} ({details})", tool.name))?;
        let description = one_line(&tool.description, MAX_DESCRIPTION_CHARS);
        print(PLAIN, format!("    {description}").trim_end())?;
    }
    Ok(())
}

/// Returns one line for each reason that the model is not offered a tool.
fn missing_tools(step: &Step, config: &Config) -> Vec<String> {
    let mut lines = step.not_on_offer();
    if config.names_builtin_tools() {
        lines.push("built-in tools: all but those in builtin_tools".to_owned());
    }
    let (_, left_out) = config.servers();
    lines.extend(left_out.into_iter().map(|(name, reason)| match reason {
        LeftOut::Untrusted => format!("MCP server `{name}`: not trusted"),
        LeftOut::Broken(error) => format!("MCP server `{name}`: {error}"),
        LeftOut::Disabled => format!("MCP server `{name}`: enabled = false"),
    }));
    lines
}

fn show_json(step: &Step, config: &Config, mut warnings: Vec<String>) -> Result {
    let mut json = json!(step);
    for (index, section) in step.world().sections().iter().enumerate() {
        json["world"][index]["tokens"] = section_tokens(section).into();
    }
    for (index, tool) in step.tools().iter().enumerate() {
        json["tools"][index]["tokens"] = tool_tokens(tool).into();
        json["tools"][index]["origin"] = origin(tool).into();
    }
    warnings.extend_from_slice(step.warnings());
    json["tokens"] = (world_tokens(step) + all_tool_tokens(step)).into();
    json["warnings"] = warnings.into();
    json["not_on_offer"] = missing_tools(step, config).into();
    Ok(ui::print_json(&json)?)
}

fn origin(tool: &ToolSpec) -> String {
    match tool.name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        Some((server, _)) => format!("server {server}"),
        None => "built in".to_owned(),
    }
}

fn world_tokens(step: &Step) -> usize {
    step.world().sections().iter().map(section_tokens).sum()
}

fn all_tool_tokens(step: &Step) -> usize {
    step.tools().iter().map(tool_tokens).sum()
}

fn section_tokens(section: &Section) -> usize {
    section.to_string().len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}

fn tool_tokens(tool: &ToolSpec) -> usize {
    json!(tool).to_string().len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}
