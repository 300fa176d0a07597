// Command peer is the benchmark's controller-runtime subject. The protocol is in bench/README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

var (
	workload       = flag.String("workload", "", "pods, widgets, converge or default-pods")
	objects        = flag.Int64("objects", 0, "print ready after handling this many objects")
	workers        = flag.Int("workers", 0, "reconciles at once; 0 is the framework's default")
	tuned          = flag.Bool("tuned", false, "no managedFields, deep copies, gzip or needless wake-ups")
	readYourWrites = flag.Bool("read-your-writes", false, "reads wait for the cache to see earlier writes")
	lease          = flag.String("lease", "", "work only while holding this Lease in the namespace default")
	webhookPort    = flag.Int("webhook-port", 0, "the port on loopback for default-pods")
	webhookCerts   = flag.String("webhook-cert-path", "", "the folder with tls.crt and tls.key")
	retryPeriod    = flag.Duration("retry-period", 2*time.Second, "how often the Lease is renewed and polled")
)

var handled atomic.Int64

// countHandled is called once for each object.
func countHandled() {
	if handled.Add(1) == *objects {
		fmt.Println("ready")
	}
}

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	manager, err := newManager()
	if err != nil {
		return err
	}
	switch *workload {
	case "pods":
		err = observe(manager, &corev1.Pod{})
	case "widgets":
		err = observe(manager, &Widget{})
	case "converge":
		err = converge(manager)
	case "default-pods":
		err = defaultPods(manager)
	default:
		err = fmt.Errorf("unknown workload %q", *workload)
	}
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

func newManager() (ctrl.Manager, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	addBenchTypes(scheme)

	options := ctrl.Options{
		Scheme:  scheme,
		Metrics: metricsserver.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: readYourWrites}},
	}
	options.Controller.MaxConcurrentReconciles = *workers
	options.WebhookServer = webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *webhookPort, CertDir: *webhookCerts})
	if *lease != "" {
		warm := true
		options.LeaderElection = true
		options.LeaderElectionID = *lease
		options.LeaderElectionNamespace = "default"
		options.LeaderElectionReleaseOnCancel = true
		options.RetryPeriod = retryPeriod
		options.Controller.EnableWarmup = &warm
	}
	if *tuned {
		config.DisableCompression = true
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		options.Cache.DefaultUnsafeDisableDeepCopy = tuned
	}
	return ctrl.NewManager(config, options)
}

// observe hands every object of a kind to a reconciler that does nothing.
func observe[T client.Object](manager ctrl.Manager, kind T) error {
	return ctrl.NewControllerManagedBy(manager).
		For(kind).
		Complete(reconcile.AsReconciler(manager.GetClient(), observer[T]{}))
}

type observer[T client.Object] struct{}

func (observer[T]) Reconcile(context.Context, T) (ctrl.Result, error) {
	countHandled()
	return ctrl.Result{}, nil
}
