"""Runs a consumer's handlers again.

The consumer is paused, and the records that it has read are copied from Kafka into its database, each once. They are
put in order and handed to the handlers, and the consumer goes on where it was. Every step is a transaction, which
the command or any process of the consumer can make.
"""
