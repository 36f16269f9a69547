# Redis's own server, which has no hints.
matches:
  pypi: [redis-mcp-server]
  images: [mcp/redis]
checkedAgainst:
  - command: [uvx, redis-mcp-server@0.5.1]
sandbox: {network: Any}
tools:
  get: {readOnly: true, other: [key]}
  hget: {readOnly: true, other: [name, key]}
  hgetall: {readOnly: true, other: [name]}
  hexists: {readOnly: true, other: [name, key]}
  json_get: {readOnly: true, other: [name, path]}
  lrange: {readOnly: true, other: [name, start, stop]}
  llen: {readOnly: true, other: [name]}
  smembers: {readOnly: true, other: [name]}
  zrange: {readOnly: true, other: [key, start, end, with_scores]}
  xrange: {readOnly: true, other: [key, count]}
  type: {readOnly: true, other: [key]}
  scan_keys: {readOnly: true, other: [pattern, count, cursor]}
  scan_all_keys: {readOnly: true, other: [pattern, batch_size]}
  dbsize: {readOnly: true}
  info: {readOnly: true, other: [section]}
  client_list: {readOnly: true}
  get_vector_from_hash: {readOnly: true, other: [name, vector_field]}
  get_indexes: {readOnly: true}
  get_index_info: {readOnly: true, other: [index_name]}
  get_indexed_keys_number: {readOnly: true, other: [index_name]}
  vector_search_hash: {readOnly: true, other: [query_vector, index_name, vector_field, k, return_fields]}
  hybrid_search:
    readOnly: true
    other: [query_vector, filter_expression, index_name, vector_field, k, return_fields]
  search_redis_documents: {readOnly: true, other: [question]}
  # An expiry deletes the key.
  set: {names: [key], reviewed: [expiration], other: [value]}
  zadd: {names: [key], reviewed: [expiration], other: [score, member]}
  xadd: {names: [key], reviewed: [expiration], other: [fields]}
  hset: {names: [name], reviewed: [expire_seconds], other: [key, value]}
  json_set: {names: [name], reviewed: [expire_seconds], other: [path, value]}
  lpush: {names: [name], reviewed: [expire], other: [value]}
  rpush: {names: [name], reviewed: [expire], other: [value]}
  sadd: {names: [name], reviewed: [expire_seconds], other: [value]}
  set_vector_in_hash: {names: [name], other: [vector, vector_field]}
