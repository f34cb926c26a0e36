# A browser on a virtual display, with VNC on port 5900. See ../desktop.md.
FROM debian:12-slim

ARG BROWSER=netsurf-gtk
ARG TOOLS="tigervnc-standalone-server matchbox-window-manager xdotool scrot fonts-dejavu-core ca-certificates"
RUN apt-get update && apt-get install --yes --no-install-recommends $BROWSER $TOOLS \
    && rm -rf /var/lib/apt/lists/*

COPY desktop.sh /usr/local/bin/desktop
ENV BROWSER=$BROWSER DISPLAY=:0 NO_AT_BRIDGE=1
LABEL hutch.start="desktop" hutch.ready="xdotool getactivewindow"
