//! From the flags to a session.

use std::{path::Path, sync::Arc};

use turnstep::{
    Budget, Decision, HttpModel, Model, Session, SessionBuilder, TurnError,
    journal::{Recording, Terms},
};
use turnstep_config::{Agent, Config, Dirs, Override, SessionFile, as_coding_agent};

use crate::{
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    ui::{self, Console, Mode, Signals},
};

/// This is the one place that depends on the process's directory.
pub(crate) fn dirs(flags: &GlobalFlags) -> Result<Dirs> {
    let dirs = Dirs::new(Dirs::usual_home()?, flags.directory.as_deref().unwrap_or(Path::new(".")));
    dirs.map_err(|error| Error::from(error).hint("give -C a directory that exists"))
}

pub(crate) fn config(flags: &GlobalFlags) -> Result<Config> {
    let (dirs, set) = (dirs(flags)?, flags.overrides.iter().map(|it| Override::parse("-c", it)));
    let named =
        [("--model", "model", &flags.model), ("--provider", "model_provider", &flags.provider)];
    let named =
        named.iter().filter_map(|(flag, key, it)| Some(Override::text(flag, key, it.as_ref()?)));
    let config = Config::load(dirs, set.chain(named).collect::<Result<Vec<_>, _>>()?)?;
    ui::mask_from_now_on(&config.secrets());
    // Our own file may lie in the workspace too, but this is the program that is running.
    Ok(config.confining_with(["/proc/self/exe", "confine"]))
}

/// For commands that capture no Step of their own.
pub(crate) async fn config_with_plugins(flags: &GlobalFlags) -> Result<Config> {
    Ok(config(flags)?.with_plugins().await.inspect(|it| ui::mask_from_now_on(&it.secrets()))?)
}

pub(crate) async fn start(config: Config) -> Result<Agent> {
    Ok(Agent::start(config).await?.on_notice(|notice| ui::warn(notice)))
}

/// All that a recorded session needs. A mistake in it shows before anything is read or started.
pub(crate) struct Plan<'a> {
    config: Config,
    model: HttpModel,
    /// Those of a continued turn, which the config may no longer name.
    fallbacks: Vec<HttpModel>,
    file: SessionFile,
    flags: &'a SessionFlags,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(global: &GlobalFlags, flags: &'a SessionFlags) -> Result<Self> {
        let config = config(global)?;
        // A setting that was left out may be why there is no model.
        let model = config.model().inspect_err(|_| config.warnings().iter().for_each(ui::warn))?;
        let fallbacks = config.fallbacks()?;
        let unpriced =
            [&model].into_iter().chain(&fallbacks).find(|it| it.capabilities().price.is_none());
        if let Some(model) = flags.max_cost.and(unpriced) {
            return Err(TurnError::NoPrice(model.name().to_owned()).into());
        }
        let resumed = flags.resume.as_ref().map(|id| SessionFile::find(config.dirs(), id));
        let file = resumed.transpose()?.unwrap_or_else(|| SessionFile::new(config.dirs()));
        Ok(Self { config, model, fallbacks: Vec::new(), file, flags })
    }

    /// For the last turn of the session that `flags` resume, on the models that it began with.
    pub(crate) fn continuing(
        global: &GlobalFlags,
        flags: &'a SessionFlags,
    ) -> Result<(Self, Arc<Terms>)> {
        let config = config(global)?;
        let file = SessionFile::find(config.dirs(), flags.resume.as_deref().unwrap_or_default())?;
        let terms = Recording::open(&file.path)?.terms().ok_or(TurnError::NothingToContinue)?;
        let mut models = config.models_of(&terms.models);
        let model = models.next().unwrap_or_else(|| config.model())?;
        let fallbacks = models.flatten().collect();
        Ok((Self { config, model, fallbacks, file, flags }, terms))
    }

    /// Starts the session, lets `work` use it, and ends every process that was started.
    pub(crate) async fn run(
        self,
        mode: Mode,
        pauses: bool,
        work: impl AsyncFnOnce(&Session, &mut Console) -> Result,
    ) -> Result {
        let Self { config, model, fallbacks, file, flags } = self;
        let mut signals = Signals::listen()?;
        let agent = signals.unless_interrupted(start(config)).await??;
        let mut console = Console::new(mode, signals, agent);
        let outcome = async {
            let journal = console.signals.unless_interrupted(file.open()).await??;
            if let Some(path) = journal.set_aside() {
                ui::warn(format!(
                    "the end of the last turn never reached the disk, so the session goes on from \
                     before that; what is left of it is in {}",
                    path.display()
                ));
            }
            let builder = console.attach(as_coding_agent(console.agent.session(model)?));
            let builder = if pauses { builder.approver(Decision::Pause) } else { builder };
            let builder = fallbacks.into_iter().fold(builder, SessionBuilder::fallback);
            let builder =
                flags.max_steps.iter().fold(builder, |it, limit| it.max_steps(limit.get()));
            let budget = flags.max_cost.into_iter().fold(Budget::default(), Budget::cost);
            let building = builder.budget(budget).id(&file.id).journal(journal).build();
            work(&console.signals.unless_interrupted(building).await??, &mut console).await
        };
        let outcome = outcome.await;
        if flags.resume.is_none() && (mode == Mode::Conversation || outcome.is_err()) {
            file.discard_if_unused();
        }
        console.agent.shutdown().await;
        outcome
    }
}
