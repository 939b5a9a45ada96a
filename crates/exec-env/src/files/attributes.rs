//! Copies a file's metadata to the new file that replaces it.

use std::{
    fs::File,
    io,
    os::unix::fs::{MetadataExt, fchown},
};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};

/// The maximum size that Linux allows for an extended attribute's value, and for the list of names.
const MAX_XATTR_BYTES: usize = 64 * 1024;

/// Attributes that vouch for the old content, and so are not copied. The kernel also drops them
/// when a file is written.
const CONTENT_ATTRIBUTES: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];

const ACL: &str = "system.posix_acl_access";

/// Copies the owner, mode, ACL and extended attributes of `from` to `to`.
pub(crate) fn copy(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    // The owner and the group are set separately: only root may change a file's owner, but anyone
    // may assign the file to a group that they belong to.
    let _ = fchown(to, Some(metadata.uid()), None);
    let _ = fchown(to, None, Some(metadata.gid()));
    // The new file may have inherited an ACL from its folder that the old file did not have.
    let _ = fremovexattr(to, ACL);

    let mut names = vec![0; MAX_XATTR_BYTES];
    let mut value = vec![0; MAX_XATTR_BYTES];
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty());
    for name in names.filter(|name| !CONTENT_ATTRIBUTES.contains(name)) {
        let length = fgetxattr(from, name, &mut value[..]);
        let copied =
            length.and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        // Only the ACL must be copied. Without it, the mode would give the file's group the rights
        // that only the users in the ACL had.
        if name == ACL.as_bytes() {
            copied?;
        }
    }
    to.set_permissions(metadata.permissions())
}
