#!/bin/sh
# VNC has no password: only `hutch forward` reaches a sandbox's ports.
set -e
rm -f /tmp/.X0-lock /tmp/.X11-unix/X0
Xtigervnc :0 -geometry 1024x768 -depth 24 -localhost -rfbport 5900 -SecurityTypes None \
    -AlwaysShared -extension GLX -noreset &
until xdotool getmouselocation >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.2
done
matchbox-window-manager -use_titlebar no &
exec "$BROWSER"
