"""edgecap as a service: cameras, their history and alerts, HTTP, the page and MQTT."""
