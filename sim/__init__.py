"""Channels, signals, the link and studies: everything that touches Sionna, disks or people."""
