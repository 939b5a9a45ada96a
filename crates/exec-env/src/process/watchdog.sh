# shellcheck shell=sh
# Kills the process group that stdin names, once stdin ends: then our parent is gone or has let go.
trap '' HUP INT TERM
read -r group || exit
read -r _
# The pause lets a transport pass on that its own input has ended.
sleep 1
kill -s KILL -- "-$group"
