"""Speed and quality of gpupca beside its peers. Run from the repository root."""
