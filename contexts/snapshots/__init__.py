"""The coordinator's side of snapshots, and the tools that read and edit one."""
