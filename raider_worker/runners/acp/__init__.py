"""The runner that has an outside program play an agent, over ACP."""
