//! A call that runs elsewhere, such as in the user's browser.
//!
//! It is handed out once, and then waits until a continuation supplies its result. From that record on
//! it counts as running, so that the result passes the hooks and the router like any other. Unlike an
//! approval, a supplied result stays valid in every later process. It allows no new call, though the
//! agent or the script that was waiting for it goes on.

use turn_core::ToolOutput;

use super::{Call, CallStatus, OpenApproval, call::Wait};
use crate::record::Choice;

impl Call {
    pub(super) fn wait_for_result(&mut self) {
        self.status = CallStatus::Waiting(Wait::Result);
    }

    /// Describes the call for whoever runs it, if it is waiting for its result.
    pub(super) fn request_for_result(&self) -> Option<OpenApproval> {
        (self.status == CallStatus::Waiting(Wait::Result)).then(|| {
            let arguments = self.parsed_arguments().to_string();
            OpenApproval {
                id: self.written.id.clone(),
                name: self.written.name.clone(),
                detail: arguments.clone(),
                arguments,
                reason: String::new(),
                is_from_script: false,
                needs_result: true,
            }
        })
    }

    /// Takes the result from `choice`, if the call is waiting for one. Returns whether it did.
    pub(super) fn receive_result(&mut self, choice: &Choice) -> bool {
        if self.status != CallStatus::Waiting(Wait::Result) {
            return false;
        }
        self.supplied_result = Some(match choice {
            Choice::Result(output) => output.clone(),
            Choice::Deny(reason) => ToolOutput::error(
                format!("The user declined to give a result. {reason}").trim_end(),
            ),
            Choice::Approve | Choice::ApproveForScript => return false,
        });
        self.status = CallStatus::Running { hold_reason: None };
        true
    }
}
