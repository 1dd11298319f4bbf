"""Events and commands: how they are declared, checked, keyed and encoded, and who may publish each."""
