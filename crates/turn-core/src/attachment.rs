use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An image or a PDF that came with the user's words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// What the user calls it, such as `receipt.pdf`.
    pub name: String,
    /// Its type, such as `image/png`.
    pub media_type: String,
    /// Its bytes in base64, which the history, the requests and the journal share.
    pub data: Arc<str>,
}

impl Attachment {
    /// The type of a PDF.
    pub const PDF: &str = "application/pdf";

    /// Whether it is a PDF. Any other is an image.
    pub fn is_pdf(&self) -> bool {
        self.media_type == Self::PDF
    }
}
