// Package server is Lockstep's control plane: it renders configs, keeps them in etcd, and moves rollouts on by the
// acknowledgements of nodes.
//
// A server holds no state of its own. Any number of them over one etcd cluster and one seal key are one control plane.
//
// Each server holds a lease of 6 s in etcd. When the lease ends, so does the server's leadership, and its nodes count as offline.
//
// A daemon resumes its TLS session with the server process that it last used. The key exchange is fresh, and the certificates'
// dates and the node's membership are checked again. A caller that is refused for its certificate's dates is told the server's time.
//
// A client with several addresses uses the first server that passes the health check, which reads from etcd. A server that is silent
// for 250 ms does not hold up the next. A client leaves a silent server only while another can serve.
//
// While etcd is over 60% of its quota, the leader collects within seconds of a change, and not only every 5 minutes.
package server
