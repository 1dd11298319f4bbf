from prometheus_client.parser import text_string_to_metric_families


def parse(text):
    """Each sample's value, under its name without the prefix and its labels' values."""
    return {
        (sample.name.removeprefix("orderbox_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
