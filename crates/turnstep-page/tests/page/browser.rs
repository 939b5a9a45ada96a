//! The page in a real browser.

use turnstep::journal::Recording;
use turnstep_text::escape_controls;

use crate::{
    chromium::{Chromium, ENTER, TAB},
    sessions::{PLACES, long, rich},
    support::*,
};

fn without_its_policy(page: &str) -> String {
    page.replacen(r#"http-equiv="Content-Security-Policy""#, "", 1)
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn hostile_text_runs_nothing_loads_nothing_and_reads_back_even_without_the_policy() {
    let (page, chromium) = (page(&rich(HOSTILE).await), Chromium::start());
    assert_eq!(chromium.open(without_its_policy(&page)), ["/"]);
    assert_eq!(chromium.title(), format!("turnstep session rich{}", escape_controls(HOSTILE)));
    assert_eq!(chromium.count("script, img"), 0);
    let main = chromium.read("main", "property/textContent");
    for place in PLACES {
        assert!(
            main.as_str().unwrap().contains(&format!("{place}{}", escape_controls(HOSTILE))),
            "{place}"
        );
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_policy_alone_stops_markup_that_would_run_and_load() {
    let breached = page(&Recording::default()).replace("</main>", HOSTILE);
    let chromium = Chromium::start();
    assert_eq!(chromium.open(without_its_policy(&breached)), ["/", "/loaded"]);
    assert_eq!(chromium.title(), "ran");
    assert_eq!(chromium.open(breached), ["/"]);
    assert_eq!(chromium.title(), "turnstep session");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn folds_open_by_mouse_and_by_keyboard() {
    let (page, chromium) = (page(&rich("").await), Chromium::start());
    chromium.open(page);
    let first_fold = "#step-1 .entry .code";
    assert_eq!(chromium.read(first_fold, "displayed"), false);
    // The first stop skips the index, and the next is that fold.
    for key in [TAB, ENTER, TAB, ENTER] {
        chromium.press(key);
    }
    assert_eq!(chromium.read(first_fold, "displayed"), true);

    let result = "#step-1 .call.bad .result";
    assert_eq!(chromium.read(result, "text"), "");
    chromium.click("#step-1 .call.bad summary");
    assert!(chromium.read(result, "text").as_str().unwrap().starts_with("The call was not sent"));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_narrow_window_needs_no_sideways_scrolling() {
    let (page, chromium) = (page(&rich(&"W".repeat(300)).await), Chromium::start());
    chromium.resize(500);
    chromium.open(page);
    for css in ["html", "#turn-1", "#step-1"] {
        let [content, frame] =
            ["scroll", "client"].map(|it| chromium.read(css, &format!("property/{it}Width")));
        assert_eq!(content, frame, "{css}");
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_thousand_steps_are_all_there_and_each_jump_lands_on_its_step() {
    let (page, chromium) = (page(&long(10).await), Chromium::start());
    chromium.open(page);
    assert_eq!([".step", ".call"].map(|it| chromium.count(it)), [1_000, 990]);
    for step in [775, 330, 50, 910, 220, 475, 130] {
        chromium.click(&format!("nav [href='#step-{step}']"));
        let top = chromium.top_of(&format!("#step-{step}"));
        assert!((30.0..60.0).contains(&top), "Step {step} is at {top}");
    }
    chromium.click("nav [href='#step-1000']");
    assert_eq!(chromium.read(":target .model .text", "text"), "Fixed in Step 1000.");
}
