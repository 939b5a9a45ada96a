use agent_client_protocol::{
    Client,
    v1::{
        ConnectionTo,
        schema::{ClientCapabilities, SessionId, SessionNotification, SessionUpdate},
    },
};

/// The editor, as one session speaks to it.
#[derive(Clone)]
pub(crate) struct Editor {
    pub(super) connection: ConnectionTo<Client>,
    pub(super) session: SessionId,
    pub(super) takes_notices: bool,
    pub(super) takes_forms: bool,
}

impl Editor {
    pub(crate) fn new(
        connection: ConnectionTo<Client>,
        session: SessionId,
        can: &ClientCapabilities,
    ) -> Self {
        let takes_notices = can.session.as_ref().is_some_and(|it| it.notices.is_some());
        let takes_forms = can.elicitation.as_ref().is_some_and(|it| it.form.is_some());
        Self { connection, session, takes_notices, takes_forms }
    }

    /// This fails only if the editor has gone, and then the session is being closed.
    pub(super) fn send(&self, updates: impl IntoIterator<Item = SessionUpdate>) {
        for update in updates {
            let notification = SessionNotification::new(self.session.clone(), update);
            let _ = self.connection.send_notification(notification);
        }
    }
}
