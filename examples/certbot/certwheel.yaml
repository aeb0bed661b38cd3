# certbot renews. certwheel notices, reloads nginx, and checks that the new certificate is served.
version: 1
certificates:
  site:
    source:
      files:
        cert: /etc/letsencrypt/live/example.com/fullchain.pem
        key: /etc/letsencrypt/live/example.com/privkey.pem
    preflight: [{exec: {command: nginx -t -q}}]
    reload: [{signal: {pidFile: /run/nginx.pid}}]
    verify: [{address: "127.0.0.1:443"}]
