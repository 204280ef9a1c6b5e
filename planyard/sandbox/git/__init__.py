"""The `git_worktree` strategy."""
