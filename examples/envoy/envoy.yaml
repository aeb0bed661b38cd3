# From this folder, as any user: envoy -c envoy.yaml --disable-hot-restart
# SDS wants these two names, even from a file.
node: {id: example, cluster: example}
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8443}}
      filter_chains:
        - transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              require_client_certificate: true
              common_tls_context:
                tls_certificate_sds_secret_configs:
                  - {name: leaf, sds_config: {path_config_source: {path: ./sds-leaf.yaml}}}
                validation_context_sds_secret_config:
                  {name: roots, sds_config: {path_config_source: {path: ./sds-roots.yaml}}}
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                route_config:
                  virtual_hosts:
                    - name: web
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          direct_response: {status: 200, body: {inline_string: "hello\n"}}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
