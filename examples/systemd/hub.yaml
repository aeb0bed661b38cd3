# For certwheel-hub.service. Any issuer can stand in place of the built-in CA.
version: 1
source: {ca: {}}
