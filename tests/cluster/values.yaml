# The images of the throw-away cluster.
image: {repository: localhost/mcplane, tag: test}
servers: {nodeImage: "localhost/runner:test", uvImage: "localhost/runner:test"}
