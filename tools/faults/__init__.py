"""Plant faults in graphs, in results and in torch, and count how many the harness catches."""
