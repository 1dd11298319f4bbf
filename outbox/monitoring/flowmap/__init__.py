"""The flow map, drawn and described from the declarations in `outbox.messages.flows`."""
