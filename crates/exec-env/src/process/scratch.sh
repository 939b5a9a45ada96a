# shellcheck shell=sh
# Removes the folder $1 when a line arrives on stdin, or when stdin ends because the parent has
# exited or closed the pipe.
trap '' HUP INT TERM
# If no line arrived, the commands that write to the folder may still be exiting.
read -r _ || sleep 1
rm -rf -- "$1" && exit
# Some tools leave read-only folders, which must be made writable before they can be emptied.
[ -L "$1" ] || chmod -R u+rwx "$1"
rm -rf -- "$1"
