"""librdkafka's in-memory cluster, for machines that cannot get Apache Kafka. It forgets everything on restart."""

import asyncio
import sys
from contextlib import closing, suppress

from confluent_kafka import Producer

from stack import warehouse
from stack.ports import HOST


async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()


async def serve(port: int) -> None:
    owner = Producer({"test.mock.num.brokers": 1})  # The cluster lives as long as this client.
    (broker,) = owner.list_topics(warehouse.TOPIC, timeout=10).brokers.values()  # Asking for a topic creates it.

    # The cluster picks a new port on each start, so clients find it through one that stays the same.
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broker_reader, broker_writer = await asyncio.open_connection(broker.host, broker.port)
        await asyncio.gather(pipe(reader, broker_writer), pipe(broker_reader, writer))

    async with await asyncio.start_server(forward, HOST, port) as server:
        print(f"The in-memory broker is listening on {HOST}:{port}")
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
