package dropin

import (
	"math"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// kubeletFields has the keys and types of KubeletConfiguration in kubelet.config.k8s.io/v1beta1, as of Kubernetes 1.37.
var kubeletFields = fields{
	"address":              str,
	"allowedUnsafeSysctls": listOf(str),
	"apiVersion":           str,
	"authentication":       authentication.read,
	"authorization":        authorization.read,
	"cgroupDriver":         oneOf("cgroupfs", "systemd"),
	"cgroupRoot":           str,
	"cgroupsPerQOS":        boolean,
	"clusterDNS":           listOf(str),
	"clusterDomain":        str,
	"configMapAndSecretChangeDetectionStrategy": oneOf("Get", "Cache", "Watch"),
	"containerLogMaxFiles":                      integer,
	"containerLogMaxSize":                       quantity,
	"containerLogMaxWorkers":                    integer,
	"containerLogMonitorInterval":               duration,
	"containerRuntimeEndpoint":                  endpoint,
	"contentType":                               str,
	"cpuCFSQuota":                               boolean,
	"cpuCFSQuotaPeriod":                         duration,
	"cpuManagerPolicy":                          oneOf("none", "static"),
	"cpuManagerPolicyOptions":                   mapOf(str),
	"cpuManagerReconcilePeriod":                 duration,
	"crashLoopBackOff":                          fields{"maxContainerRestartPeriod": duration}.read,
	"defaultPodSysctls":                         mapOf(str),
	"enableContentionProfiling":                 boolean,
	"enableControllerAttachDetach":              boolean,
	"enableDebugFlagsHandler":                   boolean,
	"enableDebuggingHandlers":                   boolean,
	"enableProfilingHandler":                    boolean,
	"enableServer":                              boolean,
	"enableSystemLogHandler":                    boolean,
	"enableSystemLogQuery":                      boolean,
	"enforceNodeAllocatable":                    listOf(str),
	"eventBurst":                                integer,
	"eventRecordQPS":                            integer,
	"evictionHard":                              mapOf(str),
	"evictionMaxPodGracePeriod":                 integer,
	"evictionMinimumReclaim":                    mapOf(str),
	"evictionPressureTransitionPeriod":          duration,
	"evictionSoft":                              mapOf(str),
	"evictionSoftGracePeriod":                   mapOf(str),
	"failCgroupV1":                              boolean,
	"failSwapOn":                                boolean,
	"featureGates":                              mapOf(boolean),
	"fileCheckFrequency":                        duration,
	"hairpinMode":                               str,
	"healthzBindAddress":                        str,
	"healthzPort":                               integer,
	"httpCheckFrequency":                        duration,
	"imageGCHighThresholdPercent":               integer,
	"imageGCLowThresholdPercent":                integer,
	"imageMaximumGCAge":                         duration,
	"imageMinimumGCAge":                         duration,
	"imagePullCredentialsVerificationPolicy":    str,
	"imageServiceEndpoint":                      str,
	"iptablesDropBit":                           integer,
	"iptablesMasqueradeBit":                     integer,
	"kernelMemcgNotification":                   boolean,
	"kind":                                      str,
	"kubeAPIBurst":                              integer,
	"kubeAPIQPS":                                integer,
	"kubeletCgroups":                            str,
	"kubeReserved":                              mapOf(quantity),
	"kubeReservedCgroup":                        str,
	"localStorageCapacityIsolation":             boolean,
	"logging":                                   logging.read,
	"makeIPTablesUtilChains":                    boolean,
	"maxOpenFiles":                              long,
	"maxParallelImagePulls":                     integer,
	"maxPods":                                   integer,
	"memoryManagerPolicy":                       oneOf("None", "Static"),
	"memoryReservationPolicy":                   str,
	"memorySwap":                                fields{"swapBehavior": oneOf("NoSwap", "LimitedSwap")}.read,
	"memoryThrottlingFactor":                    fraction,
	"mergeDefaultEvictionSettings":              boolean,
	"nodeLeaseDurationSeconds":                  integer,
	"nodeStatusMaxImages":                       integer,
	"nodeStatusReportFrequency":                 duration,
	"nodeStatusUpdateFrequency":                 duration,
	"oomScoreAdj":                               integer,
	"podCIDR":                                   str,
	"podLogsDir":                                str,
	"podPidsLimit":                              long,
	"podsPerCore":                               integer,
	"port":                                      integer,
	"preloadedImagesVerificationAllowlist":      listOf(str),
	"protectKernelDefaults":                     boolean,
	"providerID":                                str,
	"qosReserved":                               mapOf(str),
	"readOnlyPort":                              integer,
	"registerNode":                              boolean,
	"registerWithTaints":                        listOf(taint.read),
	"registryBurst":                             integer,
	"registryPullQPS":                           integer,
	"reservedMemory":                            listOf(reservation.read),
	"reservedSystemCPUs":                        str,
	"resolvConf":                                str,
	"rotateCertificates":                        boolean,
	"runOnce":                                   boolean,
	"runtimeRequestTimeout":                     duration,
	"seccompDefault":                            boolean,
	"serializeImagePulls":                       boolean,
	"serverTLSBootstrap":                        boolean,
	"showHiddenMetricsForVersion":               str,
	"shutdownGracePeriod":                       duration,
	"shutdownGracePeriodByPodPriority":          listOf(gracePeriod.read),
	"shutdownGracePeriodCriticalPods":           duration,
	"singleProcessOOMKill":                      boolean,
	"staticPodPath":                             str,
	"staticPodURL":                              str,
	"staticPodURLHeader":                        mapOf(listOf(str)),
	"streamingConnectionIdleTimeout":            duration,
	"syncFrequency":                             duration,
	"systemCgroups":                             str,
	"systemReserved":                            mapOf(quantity),
	"systemReservedCgroup":                      str,
	"tlsCertFile":                               str,
	"tlsCipherSuites":                           listOf(str),
	"tlsCurvePreferences":                       listOf(integer),
	"tlsMinVersion":                             str,
	"tlsPrivateKeyFile":                         str,
	"topologyManagerPolicy":                     oneOf("none", "best-effort", "restricted", "single-numa-node"),
	"topologyManagerPolicyOptions":              mapOf(str),
	"topologyManagerScope":                      oneOf("container", "pod"),
	"tracing":                                   tracing,
	"userNamespaces":                            fields{"idsPerPod": long}.read,
	"volumePluginDir":                           str,
	"volumeStatsAggPeriod":                      duration,
}

var (
	authentication = fields{
		"anonymous": fields{"enabled": boolean}.read,
		"webhook":   fields{"enabled": boolean, "cacheTTL": duration}.read,
		"x509":      fields{"clientCAFile": str}.read,
	}
	authorization = fields{
		"mode":    oneOf("AlwaysAllow", "Webhook"),
		"webhook": fields{"cacheAuthorizedTTL": duration, "cacheUnauthorizedTTL": duration}.read,
	}
	logging = fields{
		"flushFrequency": durationOrNanoseconds,
		"format":         str,
		"options":        fields{"json": logStream.read, "text": logStream.read}.read,
		"verbosity":      verbosity,
		"vmodule":        listOf(fields{"filePattern": str, "verbosity": verbosity}.read),
	}
	logStream   = fields{"infoBufferSize": quantity, "splitStream": boolean}
	verbosity   = between(0, math.MaxInt32)
	gracePeriod = fields{"priority": integer, "shutdownGracePeriodSeconds": long}
	reservation = fields{"numaNode": integer, "limits": mapOf(quantity)}
	taint       = fields{"key": str, "value": str, "effect": str, "timeAdded": str}
)

// tracing is the one table that means something when empty: it turns tracing on.
func tracing(v manifest.Value) setting {
	s := fields{"endpoint": str, "samplingRatePerMillion": integer}.read(v)
	if s == nil && v.IsMapping() {
		return table{}
	}
	return s
}
