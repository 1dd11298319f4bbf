FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1
WORKDIR /app

COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt

COPY . .
RUN python -m compileall -q . \
    && useradd --uid 10001 --create-home orderbox \
    && install -d -o orderbox /data
USER 10001

EXPOSE 8000
CMD ["granian", "--interface=asginl", "--host=0.0.0.0", "--port=8000", "--workers-kill-timeout=10", "--backpressure=4096", "config.asgi:application"]
