# The archived reference server for Google Maps, which has no hints.
matches:
  npm: ["@modelcontextprotocol/server-google-maps"]
  images: [mcp/google-maps]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-google-maps@0.6.2"]
    env: {GOOGLE_MAPS_API_KEY: made-up}
sandbox: {network: Hosts, hosts: [maps.googleapis.com]}
tools:
  maps_geocode: {readOnly: true, other: [address]}
  maps_reverse_geocode: {readOnly: true, other: [latitude, longitude]}
  maps_search_places: {readOnly: true, other: [query, location.latitude, location.longitude, radius]}
  maps_place_details: {readOnly: true, other: [place_id]}
  maps_distance_matrix: {readOnly: true, other: [origins, destinations, mode]}
  maps_elevation: {readOnly: true, other: [locations.latitude, locations.longitude]}
  maps_directions: {readOnly: true, other: [origin, destination, mode]}
