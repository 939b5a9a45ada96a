//! Opens a recorded session as the flags ask, and shuts it down afterwards.

use std::{mem, sync::Arc};

use turnstep::{
    Budget, Decision, HttpModel, Model, Session, TurnError,
    journal::{Recording, TurnSettings},
};
use turnstep_config::{Config, SessionFile, as_coding_agent};

use crate::{
    args::{GlobalFlags, SessionFlags},
    config,
    error::Result,
    ui::{self, Console, Mode},
};

/// A session that is ready to start. Creating one reports mistakes in the flags and the config before
/// stdin is read or any server is started.
pub(crate) struct PreparedSession<'a> {
    config: Config,
    options: SessionOptions<'a>,
    file: SessionFile,
}

/// A session that has started, with the console that shows it.
pub(crate) struct OpenSession<'a> {
    pub(crate) session: Session,
    pub(crate) console: &'a mut Console,
    pub(crate) file: &'a mut SessionFile,
    options: SessionOptions<'a>,
}

/// The options that a session is built with. A fork is built with the same ones.
struct SessionOptions<'a> {
    model: HttpModel,
    /// The fallback models of a continued turn, which the config may no longer name.
    fallbacks: Vec<HttpModel>,
    flags: &'a SessionFlags,
    /// Whether a call that needs approval pauses the turn.
    pauses: bool,
}

impl<'a> PreparedSession<'a> {
    /// Prepares a new session, or the one that `--resume` names.
    pub(crate) fn new(global: &GlobalFlags, flags: &'a SessionFlags) -> Result<Self> {
        let config = config::load(global)?;
        // A warning about an ignored setting may explain why there is no model.
        let model = config.model().inspect_err(|_| config.warnings().iter().for_each(ui::warn))?;
        let fallbacks = config.fallbacks()?;
        for model in [&model].into_iter().chain(&fallbacks) {
            check_price(model, flags)?;
        }
        let file = match &flags.resume {
            Some(id) => SessionFile::find(config.dirs(), id)?,
            None => SessionFile::new(config.dirs()),
        };
        let options = SessionOptions { model, fallbacks: Vec::new(), flags, pauses: false };
        Ok(Self { config, options, file })
    }

    /// Prepares to continue the last turn of the session that `flags` resumes, with the models that the
    /// turn began with. Also returns that turn's settings.
    pub(crate) fn for_open_turn(
        global: &GlobalFlags,
        flags: &'a SessionFlags,
    ) -> Result<(Self, Arc<TurnSettings>)> {
        let config = config::load(global)?;
        let file = SessionFile::find(config.dirs(), flags.resume.as_deref().unwrap_or_default())?;
        let settings =
            Recording::open(&file.path)?.open_turn().ok_or(TurnError::NothingToContinue)?;
        let mut models = config.models_of(&settings.models);
        let model = models.next().unwrap_or_else(|| config.model())?;
        let fallbacks = models.flatten().collect();
        let options = SessionOptions { model, fallbacks, flags, pauses: false };
        Ok((Self { config, options, file }, settings))
    }

    /// Sets whether a call that needs approval pauses the turn.
    pub(crate) fn pausing(mut self, pauses: bool) -> Self {
        self.options.pauses = pauses;
        self
    }

    /// Starts the session, runs `work` on it, and then ends every process that was started.
    pub(crate) async fn run(
        self,
        mode: Mode,
        work: impl AsyncFnOnce(&mut OpenSession<'_>) -> Result,
    ) -> Result {
        let Self { config, options, mut file } = self;
        let resumed_id = options.flags.resume.is_some().then(|| file.id.clone());
        let mut console = Console::start(mode, config).await?;
        let outcome = match options.build(&file, &mut console).await {
            Ok(session) => {
                work(&mut OpenSession { session, console: &mut console, file: &mut file, options })
                    .await
            }
            Err(error) => Err(error),
        };
        let is_new_file = resumed_id.as_ref() != Some(&file.id);
        if is_new_file && (mode == Mode::Conversation || outcome.is_err()) {
            file.discard_if_unused();
        }
        ui::jobs::show_ending(&console.jobs);
        console.agent.shutdown().await;
        outcome
    }
}

impl OpenSession<'_> {
    /// Uses another model of the same provider from the next turn on.
    pub(crate) fn set_model(&mut self, name: &str) -> Result {
        let model = self.console.agent.config().model_named(name)?;
        check_price(&model, self.options.flags)?;
        self.session.set_model(model.clone());
        self.options.model = model;
        Ok(())
    }

    /// Returns the name of the model that the next turn uses.
    pub(crate) fn model_name(&self) -> &str {
        self.options.model.name()
    }

    /// Closes this session and opens the one in `file`. Servers and jobs keep running.
    pub(crate) async fn switch_to(&mut self, file: SessionFile) -> Result {
        let session = self.options.build(&file, self.console).await?;
        *self.file = file;
        Ok(mem::replace(&mut self.session, session).close().await?)
    }
}

impl SessionOptions<'_> {
    async fn build(&self, file: &SessionFile, console: &mut Console) -> Result<Session> {
        let journal = console.signals.unless_interrupted(file.open()).await??;
        if let Some(path) = journal.set_aside() {
            ui::warn(format!(
                "the end of the last turn never reached the disk, so the session continues from \
                 before that; what is left of it is in {}",
                path.display()
            ));
        }
        let builder =
            as_coding_agent(console.agent.session(self.model.clone())?).jobs(console.jobs.clone());
        let mut builder = console.add_approver(builder).id(&file.id).journal(journal);
        if self.pauses {
            builder = builder.approver(Decision::Pause);
        }
        for fallback in &self.fallbacks {
            builder = builder.fallback(fallback.clone());
        }
        if let Some(max_steps) = self.flags.max_steps {
            builder = builder.max_steps(max_steps.get());
        }
        if let Some(max_cost) = self.flags.max_cost {
            builder = builder.budget(Budget::default().cost(max_cost));
        }
        Ok(console.signals.unless_interrupted(builder.build()).await??)
    }
}

/// Fails if `--max-cost` is set but cannot be enforced, because the model has no price.
fn check_price(model: &HttpModel, flags: &SessionFlags) -> Result {
    if flags.max_cost.is_some() && model.capabilities().price.is_none() {
        return Err(TurnError::NoPrice(model.name().to_owned()).into());
    }
    Ok(())
}
