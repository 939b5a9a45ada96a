//! Prints what a model would see in a folder: `cargo run -p step-capture --example look -- DIR`.
#![allow(clippy::print_stdout)]

use exec_env::LocalFolder;
use step_capture::{Capturer, Sources};
use turn_core::{Secrets, Turn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = LocalFolder::new(std::env::args().nth(1).unwrap_or_else(|| ".".to_owned()))?;
    let turn = Turn::builder().environment(folder).build();

    let mut capturer = Capturer::new(Sources::default());
    let step = capturer.steps(&Secrets::default()).capture(&turn, &[]).await?;
    println!("{}", step.news(None));
    for warning in step.warnings().iter() {
        println!("warning: {warning}");
    }
    Ok(())
}
