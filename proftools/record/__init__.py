"""The recorder, which samples live processes with perf events, /proc and ptrace."""
