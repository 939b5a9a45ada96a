//! `turnstep rerun`: sends a session's Steps to another model, and shows where its replies differ.

use std::{fs, path::Path};

use serde_json::{Value, json};
use turnstep::{
    Budget, Model, Reply, TurnError, Usage,
    journal::{ReplyDifference, Rerun, RerunStep},
};
use turnstep_text::decode_text;

use super::open_recording;
use crate::{
    args::{GlobalFlags, RerunFlags},
    config,
    error::{Error, Result},
    ui::{self, BAD, BOLD, DIM, GOOD, Signals, WARN, format_usage, one_line, print, print_json},
};

/// How much of a text or a call is shown. `--json` has all of it.
const MAX_LINE_CHARS: usize = 300;
const MAX_SYSTEM_PROMPT_BYTES: u64 = 16 << 20;

/// The totals of the Steps that have been sent.
#[derive(Default)]
struct Totals {
    steps: usize,
    differing: usize,
    recorded_usage: Usage,
}

pub(super) async fn run(global: &GlobalFlags, flags: RerunFlags) -> Result {
    let config = config::load(global)?;
    config.warnings().iter().for_each(ui::warn);
    let (recording, model) = (open_recording(config.dirs(), &flags.id)?, config.model()?);
    let model_name = model.name().to_owned();
    let mut rerun = recording.rerun(model).retries(config.retries());
    if let Some(path) = &flags.system_prompt {
        rerun = rerun.system(read_system_prompt(path)?);
    }
    if let Some(max_cost) = flags.max_cost {
        rerun = rerun.budget(Budget::default().cost(max_cost));
    }
    ui::status(DIM, &format!("sending {} steps to {model_name}", rerun.step_count()));

    // What has been paid for is reported, even if the rest is never sent.
    let mut totals = Totals::default();
    let sending = send_steps(&mut rerun, &mut totals, flags.json);
    let outcome = Signals::listen()?.unless_interrupted(sending).await;
    show_totals(&totals, &rerun, flags.json)?;
    outcome?
}

fn read_system_prompt(path: &Path) -> Result<String> {
    let unusable = |why: String| Error::usage(format!("{} cannot be used: {why}", path.display()));
    let metadata = fs::metadata(path).map_err(|error| unusable(error.to_string()))?;
    if !metadata.is_file() || metadata.len() > MAX_SYSTEM_PROMPT_BYTES {
        return Err(unusable(format!(
            "it must be a file of at most {} MiB",
            MAX_SYSTEM_PROMPT_BYTES >> 20
        )));
    }
    let bytes = fs::read(path).map_err(|error| unusable(error.to_string()))?;
    Ok(decode_text(&bytes).trim_end().to_owned())
}

async fn send_steps(rerun: &mut Rerun, totals: &mut Totals, as_json: bool) -> Result {
    let explain = |error| match error {
        TurnError::OverBudget(limit) => {
            Error::failed(format!("the rerun reached its budget of {limit}"))
                .hint("raise `--max-cost` to send every step")
        }
        error => error.into(),
    };
    while let Some(step) = rerun.next_step().await.map_err(explain)? {
        totals.steps += 1;
        totals.differing += usize::from(step.difference != ReplyDifference::Same);
        totals.recorded_usage += step.recorded.usage;
        if as_json {
            print_json(&step_as_json(&step))?;
        } else {
            show_step(&step, &format!("[{}/{}]", totals.steps, rerun.step_count()))?;
        }
    }
    Ok(())
}

fn show_step(step: &RerunStep, progress: &str) -> Result {
    let (style, verdict) = match step.difference {
        ReplyDifference::Same => (DIM, "same"),
        ReplyDifference::Text => (BOLD, "other text"),
        ReplyDifference::Arguments => (WARN, "other arguments"),
        ReplyDifference::Failed => (BAD, "no reply"),
        _ => (WARN, "other tools"),
    };
    print(style, format!("{progress} step {}: {verdict}", step.number))?;
    if step.difference == ReplyDifference::Same {
        return Ok(());
    }
    for input in &step.input {
        print(DIM, format!("  > {}", one_line(input, MAX_LINE_CHARS)))?;
    }
    let old = lines_of(&step.recorded);
    let new = step.reply.as_ref().map_or_else(|error| vec![format!("error: {error}")], lines_of);
    for (style, mark, own, other) in [(BAD, '-', &old, &new), (GOOD, '+', &new, &old)] {
        for line in own.iter().filter(|line| !other.contains(line)) {
            print(style, format!("  {mark} {}", one_line(line, MAX_LINE_CHARS)))?;
        }
    }
    Ok(())
}

/// Returns a reply's text, followed by a line for each call.
fn lines_of(reply: &Reply) -> Vec<String> {
    let text = Some(reply.to_text()).filter(|text| !text.trim().is_empty());
    let calls = reply.calls().map(|call| format!("{} {}", call.name, call.arguments));
    text.into_iter().chain(calls).collect()
}

fn step_as_json(step: &RerunStep) -> Value {
    let describe = |reply: &Reply, usage: Usage| json!({ "text": reply.to_text(), "calls": Vec::from_iter(reply.calls()), "usage": usage });
    let new = match &step.reply {
        Ok(reply) => describe(reply, step.usage),
        Err(error) => json!({ "error": error.to_string(), "usage": step.usage }),
    };
    json!({
        "type": "step",
        "step": step.number,
        "difference": step.difference,
        "input": step.input,
        "recorded": describe(&step.recorded, step.recorded.usage),
        "rerun": new,
    })
}

fn show_totals(totals: &Totals, rerun: &Rerun, as_json: bool) -> Result {
    let Totals { steps, differing, recorded_usage } = totals;
    if as_json {
        return Ok(print_json(&json!({
            "type": "totals",
            "steps": steps,
            "unsent": rerun.step_count() - steps,
            "differing": differing,
            "recorded_usage": recorded_usage,
            "usage": rerun.usage(),
        }))?);
    }
    if *steps > 0 {
        print(BOLD, format!("{differing} of {steps} replies differ"))?;
        print(DIM, format!("recorded: {}", format_usage(*recorded_usage)))?;
        print(DIM, format!("rerun:    {}", format_usage(rerun.usage())))?;
    }
    Ok(())
}
