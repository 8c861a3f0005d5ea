"""The public Plan: how to compile, run, save and open one."""
