//! Images and PDFs that a user attaches to a message.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An image or a PDF that the user attached to a message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attachment {
    /// The name that the user knows the file by, such as `receipt.pdf`.
    pub name: String,
    /// The file's media type, such as `image/png`.
    pub media_type: String,
    /// The file's contents in base64. The history, the requests and the journal all share this one
    /// copy.
    pub data: Arc<str>,
}

impl Attachment {
    /// The media type of a PDF.
    pub const PDF: &str = "application/pdf";

    /// Creates an attachment from its name, its media type and its bytes in base64.
    pub fn new(
        name: impl Into<String>,
        media_type: impl Into<String>,
        data: impl Into<Arc<str>>,
    ) -> Self {
        Self { name: name.into(), media_type: media_type.into(), data: data.into() }
    }

    /// Returns whether the attachment is a PDF. Every other attachment is an image.
    pub fn is_pdf(&self) -> bool {
        self.media_type == Self::PDF
    }
}
