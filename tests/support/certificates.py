from cryptography.hazmat.primitives import serialization


def keystore(certificate):
    """A trustme certificate with its key, in the one form of PEM that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return (key.private_bytes(serialization.Encoding.PEM, *pkcs8) + certificate.cert_chain_pems[0].bytes()).decode()
