package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// addBenchTypes registers the kinds of bench/crds.yaml.
func addBenchTypes(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "bench.example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{}, &Owner{}, &OwnerList{})
	metav1.AddToGroupVersion(scheme, version)
}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec"`
	Status            WidgetStatus `json:"status,omitzero"`
}

type WidgetSpec struct {
	Image    string            `json:"image"`
	Replicas int32             `json:"replicas"`
	Hosts    []string          `json:"hosts"`
	Settings map[string]string `json:"settings"`
}

type WidgetStatus struct {
	Phase      string             `json:"phase"`
	Conditions []metav1.Condition `json:"conditions"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

type Owner struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              OwnerSpec   `json:"spec"`
	Status            OwnerStatus `json:"status,omitzero"`
}

type OwnerSpec struct {
	Message string `json:"message"`
}

type OwnerStatus struct {
	ConfigMap          string `json:"configMap"`
	ObservedGeneration int64  `json:"observedGeneration"`
}

type OwnerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Owner `json:"items"`
}

func (in *Widget) DeepCopyObject() runtime.Object {
	out := *in
	in.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Hosts = slices.Clone(in.Spec.Hosts)
	out.Spec.Settings = maps.Clone(in.Spec.Settings)
	out.Status.Conditions = slices.Clone(in.Status.Conditions)
	return &out
}

func (in *Owner) DeepCopyObject() runtime.Object {
	out := *in
	in.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func (in *WidgetList) DeepCopyObject() runtime.Object {
	return &WidgetList{in.TypeMeta, *in.ListMeta.DeepCopy(), copyItems(in.Items)}
}

func (in *OwnerList) DeepCopyObject() runtime.Object {
	return &OwnerList{in.TypeMeta, *in.ListMeta.DeepCopy(), copyItems(in.Items)}
}

func copyItems[T any, P interface {
	*T
	runtime.Object
}](in []T) []T {
	out := make([]T, len(in))
	for i := range in {
		out[i] = *P(&in[i]).DeepCopyObject().(P)
	}
	return out
}
