"""Real architectures, built small from their libraries' configs. Each is a target for an audit."""
