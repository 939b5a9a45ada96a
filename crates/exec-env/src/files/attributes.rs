//! Makes a new file like the one that it replaces, in all but its content.

use std::{
    fs::File,
    io,
    os::unix::fs::{MetadataExt, fchown},
};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};

/// The most that Linux allows for a value, and for the list of names.
const LARGEST: usize = 64 * 1024;

/// These vouch for the old content, and the kernel too drops them at a write.
const OF_THE_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];

const ACL: &str = "system.posix_acl_access";

/// Copies owner, mode, ACL and extended attributes.
pub(crate) fn copy(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    // Only root may give a file away, but anyone may keep it in a group of their own.
    let _ = fchown(to, Some(metadata.uid()), None);
    let _ = fchown(to, None, Some(metadata.gid()));
    // The new file may have one from its folder that the old did not have.
    let _ = fremovexattr(to, ACL);

    let (mut names, mut value) = (vec![0; LARGEST], vec![0; LARGEST]);
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty());
    for name in names.filter(|name| !OF_THE_CONTENT.contains(name)) {
        let length = fgetxattr(from, name, &mut value[..]);
        let copied = length.and_then(|it| fsetxattr(to, name, &value[..it], XattrFlags::empty()));
        // Without its ACL, the mode would give the file's group what only the ACL's users had.
        if name == ACL.as_bytes() {
            copied?;
        }
    }
    to.set_permissions(metadata.permissions())
}
