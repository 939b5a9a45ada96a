# shellcheck shell=sh
# Removes the folder $1 once stdin gives a line, or ends because our parent is gone or has let go.
trap '' HUP INT TERM
# With no line, the commands that write there may still be dying.
read -r _ || sleep 1
rm -rf -- "$1" && exit
# Some tools leave folders that not even their owner may change.
[ -L "$1" ] || chmod -R u+rwx "$1"
rm -rf -- "$1"
