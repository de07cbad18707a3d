"""The states of a call and of a run, as tables: a state and an event give the next state. Nothing here does I/O."""
