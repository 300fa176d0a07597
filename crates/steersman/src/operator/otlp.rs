//! Sends spans to an OpenTelemetry collector.

use std::env;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Subscriber;
use tracing_subscriber::{Layer, registry::LookupSpan};

use crate::error::{Error, Result, describe};

pub(super) struct Exporter(Option<SdkTracerProvider>);

impl Exporter {
    /// Off unless the standard variables name an endpoint.
    pub fn from_env(operator: &str) -> Result<Self> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        if !is_set("OTEL_EXPORTER_OTLP_ENDPOINT") && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            return Ok(Self(None));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
        let exporter =
            exporter.map_err(|e| Error::config(format!("cannot export traces: {}", describe(&e))))?;
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name(operator.to_owned());
        }
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter);
        Ok(Self(Some(provider.build())))
    }

    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> Option<impl Layer<S> + use<S>> {
        self.0
            .as_ref()
            .map(|provider| tracing_opentelemetry::layer().with_tracer(provider.tracer("steersman")))
    }

    /// Sends the last spans, for up to 5 s.
    pub async fn close(self) {
        let Some(provider) = self.0 else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
