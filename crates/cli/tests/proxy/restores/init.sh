#!/bin/busybox sh
# The guest's first process: an echo, a tap that records both directions, and a shell on the console.
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t tmpfs none /tmp
ip link set lo up
stty -echo
cd /tmp
nc -ll -p 4 -e cat &
nc -ll -p 2 -e sh -c 'tee up$$.tap | nc 127.0.0.1 3 | tee down$$.tap' &
echo booted.
# An interactive shell would now and then take a child's exit for the end of its input.
while :; do read -r line && eval "$line"; done
